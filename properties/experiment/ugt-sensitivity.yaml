title: Sensitivity of UGT (figures 3 and 4 of its paper)
settings: {mask_at_test: train}
entries:
  UGT:
searches:
  - lambda_c: [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
  - epsilon: [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
