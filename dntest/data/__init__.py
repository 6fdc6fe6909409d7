"""Reading inputs and labels, storing suites, and checking data."""
