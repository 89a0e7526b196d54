name: power_learned
t: null
p: 1.0
y: null
