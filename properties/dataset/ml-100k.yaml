text_fields: [movie_title, class]
