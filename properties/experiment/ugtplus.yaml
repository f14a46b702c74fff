title: UGTPlus against the six content baselines that did best on Amazon Sports, LightGCN and EASE
note: A trial has at most 12 epochs, and 36 for FREEDOM and LightGCN, whose epochs are cheap.
trials: 8
settings: {mask_at_test: train, epochs: 12, eval_step: 3, stopping_step: 1}
entries:
  UGTPlus: {model: UGTPlus, eval_step: 4}
  PGL: {model: PGL, min_steps: 30}
  SMORE: {model: SMORE, min_steps: 30}
  GUME: {model: GUME, min_steps: 30}
  MIGGT: {model: MIGGT, min_steps: 8}
  FREEDOM: {model: FREEDOM, min_steps: 16, train_batch_size: 4096, epochs: 36, eval_step: 6}
  STAIR: {model: STAIR, min_steps: 30, train_batch_size: 2048}
  LightGCN: {model: LightGCN, epochs: 36, eval_step: 6}
  EASE:
  UGTPlus, shuffled content: {model: UGTPlus, eval_step: 4, shuffle_content: true}
