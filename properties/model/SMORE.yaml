# Above the options of MGCN.
n_layers: 3
text_knn_k: 10                       # knn_k serves the other modalities
dropout: 0.0
