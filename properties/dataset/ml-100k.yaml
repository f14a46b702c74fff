text_fields: [movie_title, class]
item_fields: [class, release_year]
user_fields: [age, gender, occupation]
