import unittest

from keeper import liquidatable


class Liquidation(unittest.TestCase):
    def test_a_thin_position_is_liquidated(self):
        thin = {"collateral": 100, "debt": 95}
        self.assertEqual(liquidatable([thin, {"collateral": 100, "debt": 10}]), [thin])

    def test_a_repaid_position_is_left_alone(self):
        self.assertEqual(liquidatable([{"collateral": 100, "debt": 0}]), [])
