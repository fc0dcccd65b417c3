"""ncnn. All but adapter.py import it, so only a worker imports them."""
