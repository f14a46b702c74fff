# Above the options of MGCN. The values are the authors' for Amazon Baby.
n_layers: 3
n_item_layers: 2
temperature: 0.4
reg_weight: 1.0e-5
user_contrastive_weight: 0.01
user_temperature: 0.1
noise_length: 0.1
alignment_weight: 0.1
interest_reg_weight: 0.1
wide_map_interval: 10
