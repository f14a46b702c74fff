title: Other text encoders
sweep:
  text_encoder:
    [words, sentence-transformers/all-MiniLM-L6-v2, intfloat/e5-small-v2, sentence-transformers/all-mpnet-base-v2]
entries:
  UGTPlus:
  SMORE:
  FREEDOM:
  LightGCN:
