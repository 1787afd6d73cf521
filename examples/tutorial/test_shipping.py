import unittest

from shipping import shipping_cost


class ShippingTest(unittest.TestCase):
    def test_a_small_order_pays(self):
        assert shipping_cost(1200) == 499

    def test_a_large_order_ships_free(self):
        assert shipping_cost(9000) == 0
