# RecBole sets its context-aware models up to predict clicks. Here they rank, as every other model does.
eval_args: {split: {RS: [0.8, 0.1, 0.1]}, group_by: user, order: RO, mode: full}
train_neg_sample_args: {distribution: uniform, sample_num: 1}
threshold: ~
