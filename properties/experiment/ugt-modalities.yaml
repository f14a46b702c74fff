title: UGT with each modality alone
ablation: true
settings: {mask_at_test: train}
entries:
  UGT:
  image only: {model: UGT, modalities: [image]}
  text only: {model: UGT, modalities: [text]}
