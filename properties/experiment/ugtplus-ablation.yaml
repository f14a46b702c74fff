title: Ablations of UGTPlus
ablation: true
settings: {mask_at_test: train}
entries:
  UGTPlus:
  w/o blend: {model: UGTPlus, blend: false}
  EASE of rank 1: {model: UGTPlus, ease_size: 1}
  w/o content graph: {model: UGTPlus, content_graph_weight: 0.0}
  w/o purchase graph: {model: UGTPlus, purchase_graph_weight: 0.0}
  w/o content in y: {model: UGTPlus, content_scale: 0.0}
  w/o ID dropout: {model: UGTPlus, id_dropout: 0.0}
  w/o averaging: {model: UGTPlus, average_decay: 0.0}
  one head: {model: UGTPlus, head_count: 1, embedding_size: 256, min_steps: 32, eval_step: 1}
