name: softmax
t: 1.0
p: null
y: null
