name: mean
t: null
p: null
y: null
