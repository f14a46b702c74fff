title: UGT with each modality alone
note: >-
  The paper also runs its baselines on each modality, tunes by a grid search, and stops after 50 epochs without a
  better validation loss. Here UGT alone runs, and stops on validation Recall@20 after stopping_step.
ablation: true
settings: {mask_at_test: train}
entries:
  UGT:
  image only: {model: UGT, modalities: [image]}
  text only: {model: UGT, modalities: [text]}
