title: Sensitivity of UGT (figures 3 and 4 of its paper)
note: >-
  Unlike in the paper, training stops on validation Recall@20 after stopping_step, where the paper waits 50 epochs on the
  validation loss, and the other settings are not tuned on each dataset.
settings: {mask_at_test: train}
entries:
  UGT:
searches:
  - lambda_c: [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
  - epsilon: [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
