name: power
t: null
p: 1.0
y: null
