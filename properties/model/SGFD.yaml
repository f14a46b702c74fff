embedding_size: 128
train_batch_size: 1024
prune_edges: false
label_field: ""
semantic_weight: 0.1
distillation_weight: 1.0
temperature: 10.0
wide_map_interval: 10
