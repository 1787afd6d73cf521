def shipping_cost(total):
    return 0 if total > 5000 else 499
