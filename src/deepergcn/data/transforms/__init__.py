"""From parsed values to labels, splits, edges and features."""
