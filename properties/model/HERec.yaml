embedding_size: 64
user_fusion_size: 30
item_fusion_size: 10
learning_rate: 0.005
reg_weight: 0.01
path_size: 64                        # of each meta-path's skip-gram vectors
walk_count: 10                       # from each node
step_count: 4                        # times that a walk follows its path
window_size: 3
