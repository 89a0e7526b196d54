name: power_sum
t: null
p: 1.0
y: 0.0
