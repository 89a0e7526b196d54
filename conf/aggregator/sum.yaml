name: sum
t: null
p: null
y: null
