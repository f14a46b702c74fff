# Above the options of DualGNN.
knn_k: 10
text_weight: 0.9                     # in the item graph; the other modalities share the rest
