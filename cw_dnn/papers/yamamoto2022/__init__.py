"""Yamamoto, Miller, Sieniawska & Tanaka, Phys. Rev. D 106, 024025 (2022)."""
