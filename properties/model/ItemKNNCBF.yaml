knn_k: 10
shrink: 10.0                         # h; it only matters where lengths differ
unit_modalities: true                # false joins the features as they are, as MMRec does, so the longest block decides
text_weight: 0.5                     # with unit_modalities; the other modalities share the rest
epochs: 1
