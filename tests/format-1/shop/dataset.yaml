format_version: 1
source: synthetic.tsv
counts:
  users: 30
  items: 24
  interactions: 165
  repeated pairs merged: 0
  items not in the items table: 0
  items with text: 24
  items with an image: 12
  items with audio vectors: 24
fixed_split: false
interaction_fields:
- user_id
- item_id
text_fields:
- description
vectors:
- audio
