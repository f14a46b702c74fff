format_version: 2
source: synthetic.csv
counts:
  users: 20
  items: 16
  interactions: 114
  repeated pairs merged: 46
  events: 160
  items not in the items table: 0
  items with text: 16
  items with an image: 0
columns:
  synthetic.csv:
    user:
    - user
    item:
    - item
    time:
    - date
    quantity:
    - quantity
  items.csv:
    id:
    - item
    text:
    - title
dropped: {}
split: 'by time: validation from 2024-01-07 00:00:00, test from 2024-01-08 00:00:00'
holdout: 1d
listed_items: 16
fixed_split: true
interaction_fields:
- user_id
- item_id
- timestamp
text_fields:
- title
vectors: []
