model: EASE
dataset: shop
data_path: /tmp/format-2
encoding: null
gpu_id: '0'
worker: 0
use_gpu: true
seed: 2020
state: INFO
reproducibility: true
checkpoint_dir: saved
show_progress: false
save_dataset: false
dataset_save_path: null
save_dataloaders: false
dataloaders_save_path: null
log_wandb: false
wandb_project: recbole
shuffle: true
epochs: 1
train_batch_size: 2048
learner: adam
learning_rate: 0.001
train_neg_sample_args:
  distribution: uniform
  sample_num: 1
  alpha: 1.0
  dynamic: false
  candidate_num: 0
eval_step: 1
stopping_step: 20
clip_grad_norm: null
weight_decay: 0.0
loss_decimal_place: 4
require_pow: false
enable_amp: false
enable_scaler: false
transform: null
eval_args:
  split:
    RS:
    - 0.8
    - 0.1
    - 0.1
  group_by: user
  order: RO
  mode: full
repeatable: false
metrics:
- Recall
- NDCG
- Precision
topk:
- 5
valid_metric: Recall@5
valid_metric_bigger: true
eval_batch_size: 2000000
metric_decimal_place: 4
reg_weight: 250.0
field_separator: "\t"
seq_separator: ' '
USER_ID_FIELD: user_id
ITEM_ID_FIELD: item_id
RATING_FIELD: rating
TIME_FIELD: timestamp
seq_len: null
LABEL_FIELD: label
threshold: null
NEG_PREFIX: neg_
numerical_features: []
load_col:
  inter:
  - user_id
  - item_id
  item:
  - item_id
unload_col: null
unused_col: null
additional_feat_suffix: null
rm_dup_inter: null
val_interval: null
filter_inter_by_user_or_item: false
user_inter_num_interval: null
item_inter_num_interval: null
alias_of_user_id: null
alias_of_item_id: null
alias_of_entity_id: null
alias_of_relation_id: null
preload_weight: null
normalize_field: null
normalize_all: null
discretization: null
ITEM_LIST_LENGTH_FIELD: item_length
LIST_SUFFIX: _list
MAX_ITEM_LIST_LENGTH: 50
POSITION_FIELD: position_id
HEAD_ENTITY_ID_FIELD: head_id
TAIL_ENTITY_ID_FIELD: tail_id
RELATION_ID_FIELD: relation_id
ENTITY_ID_FIELD: entity_id
kg_reverse_r: false
entity_kg_num_interval: '[0,inf)'
relation_kg_num_interval: '[0,inf)'
benchmark_filename: null
split_seed: 2020
mask_at_test: train_valid
cold_share: 0.0
text_fields:
- description
image_dir: ''
image_field: ''
video_dir: ''
frame_count: 4
vector_files:
  audio: vectors/audio.npy
modalities: []
item_fields: []
user_fields: []
bin_count: 10
bins_by_field:
  popularity: 5
cluster_count: 20
image_encoder: facebook/dinov2-small
text_encoder: sentence-transformers/all-MiniLM-L6-v2
max_text_tokens: 128
encoder_precision: auto
cache_dir: ''
base_url: ''
photo_base_url: ''
download_photos: true
allow_private_addresses: false
