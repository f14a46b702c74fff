title: Other image encoders
sweep:
  image_encoder: [pixels, microsoft/resnet-50, google/vit-base-patch16-224, facebook/dinov2-small]
entries:
  UGTPlus:
  SMORE:
  FREEDOM:
  LightGCN:
