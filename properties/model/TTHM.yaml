embedding_size: 64
learning_rate: 0.005
train_batch_size: 4096
stopping_step: 50                    # on small data it first learns popularity, then dips, then learns tastes

# Towers
id_size: 64
branch_size: 32                      # of each modality, and of all fields together
stack_sizes: [256, 128]              # ReLU layers before the last, linear one; [] only joins the branches
shortcut: true                       # adds a linear map of the stack's input to its output
dropout: 0.2                         # on a tower's input
id_dropout: 0.05                     # the share of items whose ID and popularity are hidden in a step
temperature: 0.25

# Negatives
negatives: mined                     # mined, or in_batch: a softmax over the batch's items, as in the authors' script
pool_size: 512                       # items drawn and scored in each step
hard_negatives: 2                    # S: the highest of those that the user has not
skip_hardest: 2                      # the very highest are often items that the user would like
uniform_negatives: 256               # the weight that all others share

# Branches
hidden_size: 64                      # of word embeddings, LSTM directions and patches
vocabulary_size: 20000
lstm_layer_count: 2
image_size: 32
patch_size: 4                        # the authors' script has 2, at four times the cost
block_count: 8
n_heads: 16
image_dropout: 0.2
encoder_learning_rate: 0.001
encoder_pace: 0.01                   # the sliced mode lowers that rate to at most this over the number of slices
encoder_mode: sliced                 # sliced, or exact: encode the whole catalogue at every step
encoder_batch_size: ~                # items whose activations are held at once; ~ to suit the encoder
