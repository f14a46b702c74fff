# The split. Every model on a dataset sees the same one.
split_seed: 2020                     # apart from `seed`, which only drives training
mask_at_test: train_valid            # hidden from the test ranking: train_valid (RecBole) or train (MMRec)
user_inter_num_interval: ~
item_inter_num_interval: ~

# Item content. A converted folder fills these in. Paths start from the dataset folder or the working folder.
text_fields: []                      # columns of NAME.item, joined into one text
image_dir: ""                        # a folder of images named by item id
image_field: ""                      # or the column of NAME.item that holds each image's path
vector_files: {}                     # modality name: file of ready-made vectors
modalities: []                       # use only these; empty for all that the dataset has

# Frozen encoders: a Hugging Face id, a folder, or the built-in `pixels` and `words`.
image_encoder: microsoft/resnet-50
text_encoder: sentence-transformers/all-MiniLM-L6-v2
max_text_tokens: 128                 # longer text is cut
encoder_precision: auto              # float32, bfloat16, or auto: bfloat16 where the hardware has it
cache_dir: ""                        # empty for $RECBOLE_MM_CACHE, or else the platform's cache folder
