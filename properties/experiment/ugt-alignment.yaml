title: Alignment of image and text (figure 5 of the UGT paper)
note: >-
  Unlike in the paper, training stops on validation Recall@20 after stopping_step, where the paper waits 50 epochs on the
  validation loss, and the other settings are not tuned on each dataset.
settings: {mask_at_test: train}
entries:
  UGT:
  FREEDOM:
