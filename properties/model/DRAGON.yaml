# Above the options of DualGNN.
knn_k: 10
text_weight: 0.9
