embedding_size: 64
n_layers: 2
n_content_layers: 2
hyper_layer_count: 1
hyperedge_count: 4
dropout: 0.5                         # of the memberships; the authors give the share that is kept
global_weight: 0.3                   # alpha
temperature: 0.2
contrastive_weight: 1.0e-4           # on a sum, so it is tied to the batch size
contrast_sample_size: 512            # of more nodes than this, a random sample stands for all in the contrast
reg_weight: 1.0e-6
noisy_ranking: false                 # true keeps the Gumbel noise in evaluation, as the reference does
wide_map_interval: 20
