"""Turns publishers' files and users' tables into dataset folders. Imports neither torch nor RecBole."""
