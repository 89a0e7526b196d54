name: max
t: null
p: null
y: null
