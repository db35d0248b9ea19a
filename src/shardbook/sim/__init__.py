"""The simulated device. plugin/ runs inside the zip's processes, and the rest prepares for that."""
