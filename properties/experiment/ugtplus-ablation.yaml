title: Ablations of UGTPlus
ablation: true
settings: {mask_at_test: train}
entries:
  UGTPlus:
  w/o blend: {model: UGTPlus, blend: false}
  EASE of rank 1: {model: UGTPlus, ease_size: 1}
  factors of rank 1: {model: UGTPlus, factor_size: 1}
  w/o content graph: {model: UGTPlus, content_graph_weight: 0.0}
  w/o purchase graph: {model: UGTPlus, purchase_graph_weight: 0.0}
  w/o edge dropping: {model: UGTPlus, edge_dropout: 0.0}
  w/o content in q: {model: UGTPlus, content_scale: 0.0}
  w/o whitening: {model: UGTPlus, whitening: 0.0}
  width 64: {model: UGTPlus, embedding_size: 64}
