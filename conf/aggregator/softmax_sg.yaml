name: softmax_sg
t: 1.0
p: null
y: null
