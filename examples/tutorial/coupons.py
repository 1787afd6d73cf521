PERCENT_OFF = {"WELCOME": 10}


def discounted(total, code):
    return total - total * PERCENT_OFF.get(code, 0) // 100
