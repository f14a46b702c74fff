title: Does content help at all? Each item gets the content of another
sweep: {shuffle_content: [false, true]}
entries:
  UGTPlus:
  SMORE:
  FREEDOM:
  LightGCN:
