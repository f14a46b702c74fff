# Training and evaluation, above RecBole's own defaults.
epochs: 300
stopping_step: 20                    # stop after this many evaluations without progress
stop_on: valid_metric                # what counts as progress: valid_metric, or loss for BPR on the validation pairs
refit: false                         # after the test, train again on all the data, for serving
min_steps: 1                         # for our models: batches shrink below train_batch_size until an epoch has this many
mirror_gradient: false               # for our models: follow some steps with one on the same batch's negated loss
mirror_interval: 3                   # one batch in this many gets that second step
mirror_weight: 0.2                   # of the negated loss
metrics: [Recall, NDCG, Precision]
topk: [10, 20]
valid_metric: Recall@20
eval_batch_size: 2000000             # scores held at once, not users
