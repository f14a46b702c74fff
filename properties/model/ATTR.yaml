embedding_size: 64
history_size: 5
long_term_share: 0.5
relation_weight: 0.1
margin: 0.5
learning_rate: 0.003
