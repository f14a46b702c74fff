title: UGTPlus against the strongest baselines, at the settings that validated best on Amazon Sports
note: The baselines had less tuning than went into UGTPlus's defaults.
settings: {mask_at_test: train}
entries:
  UGTPlus:
  PGL, width 256: {model: PGL, embedding_size: 256, learning_rate: 0.002, eval_step: 3, stopping_step: 1}
  FREEDOM, width 256:
    {model: FREEDOM, embedding_size: 256, learning_rate: 0.003, train_batch_size: 8192, eval_step: 10, stopping_step: 1}
  FREEDOM: {model: FREEDOM, eval_step: 10, stopping_step: 1}
  LightGCN: {model: LightGCN, learning_rate: 0.005, train_batch_size: 8192, eval_step: 5, stopping_step: 2}
  EASE:
