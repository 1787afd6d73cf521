import unittest

from coupons import discounted


class CouponTest(unittest.TestCase):
    def test_welcome_takes_a_tenth_off(self):
        assert discounted(2000, "WELCOME") == 1800

    def test_an_unknown_code_takes_nothing_off(self):
        assert discounted(2000, "FREE") == 2000
