embedding_size: 64                   # the rank of the factorisation machine
factor_size: 32                      # the rank of each matrix's SVD
motif: 6                             # 1 to 7, as the paper numbers them
motif_share: 0.1                     # alpha
knn_k: 10
path_count: 500                      # items kept for each user
learning_rate: 0.005
reg_weight: 1.0e-4                   # of the group lasso
