# Above the options of MGCN.
n_layers: 3
text_knn_k: 10
dropout: 0.0
