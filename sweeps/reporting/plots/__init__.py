"""The page's plots, as plain data for plotly.js."""
