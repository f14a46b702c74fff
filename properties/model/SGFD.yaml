embedding_size: 128
train_batch_size: 1024
prune_edges: false
label_field: ""                      # the category; by default the first field, or else clusters of the content
semantic_weight: 0.1                 # a
distillation_weight: 1.0             # b
temperature: 10.0                    # tau
wide_map_interval: 10
