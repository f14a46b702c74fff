# The split. Every model on a dataset sees the same one.
split_seed: 2020                     # apart from `seed`, which only drives training
mask_at_test: train_valid            # hidden from the test ranking: train_valid (RecBole) or train (MMRec)
cold_share: 0.0                      # of the items, held out whole and tested as new items
user_inter_num_interval: ~
item_inter_num_interval: ~

# Item content. A converted folder fills these in. Paths start from the dataset folder or the working folder.
text_fields: []                      # columns of NAME.item, joined into one text
image_dir: ""                        # a folder of images named by item id
image_field: ""                      # or the column of NAME.item that holds each image's path
video_dir: ""                        # a folder of videos named by item id
frame_count: 4                       # frames taken from a video, evenly spread
audio_dir: ""                        # a folder of sound files named by item id
audio_from_video: false              # an item without a sound file takes its video's track
audio_seconds: 30                    # read from the start of each sound
vector_files: {}                     # modality name: file of ready-made vectors
modalities: []                       # use only these; empty for all that the dataset has, or none

# Spoiling the content, to measure what it is worth. split_seed chooses the items.
shuffle_content: false               # every item gets all the content of another
noise_share: 0.0                     # of the items, in each modality apart, get that of another item
missing_share: 0.0                   # of the items, in each modality apart, lose it

# Fields, which TTHM, HERec, MoHINRec, ATTR and SGFD read.
item_fields: []                      # columns of NAME.item; empty for all that are not content, or none
user_fields: []                      # the same for NAME.user
bin_count: 10                        # bins of equal count for a numeric field
bins_by_field: {popularity: 5}
cluster_count: 20                    # without fields, the four baselines take this many clusters of each modality

# Frozen encoders: a Hugging Face id, a folder, or the built-in `pixels`, `words` and `spectrum`.
image_encoder: facebook/dinov2-small
text_encoder: sentence-transformers/all-MiniLM-L6-v2
audio_encoder: openai/whisper-base
max_text_tokens: 128                 # longer text is cut
encoder_precision: auto              # float32, bfloat16, or auto: bfloat16 where the hardware has it
cache_dir: ""                        # empty for $RECBOLE_MM_CACHE, or else the platform's cache folder

# Downloading a named dataset.
base_url: ""                         # a mirror, in place of the publisher's address
photo_base_url: ""                   # a mirror, in place of Amazon's photo host
download_photos: true
allow_private_addresses: false       # for photos, whose addresses come from the data
