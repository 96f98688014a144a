"""Breakers, deadlines and admission: what keeps an answer on time."""
