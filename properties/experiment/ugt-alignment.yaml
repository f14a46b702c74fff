title: Alignment of image and text (figure 5 of the UGT paper)
settings: {mask_at_test: train}
entries:
  UGT:
  FREEDOM:
