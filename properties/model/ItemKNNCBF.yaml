knn_k: 10
shrink: 10.0
unit_modalities: true
text_weight: 0.5
epochs: 1
